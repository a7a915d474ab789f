from edgeshm.arrays import Stored


class DetectorFit(Stored):
    offsets: dict[str, float] = {}

from edgeshm.arrays import Stored


class DetectorFit(Stored):
    pass

from edgeshm.arrays import Stored


class SeparationFit(Stored):
    pass

from edgeshm.arrays import Stored


class CleaningFit(Stored):
    pass

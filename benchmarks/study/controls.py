"""A control for `keep`, written as any user's memory is."""

from learning.memories.er_pass import ERPass


class Refreshed(ERPass):
    """ER-PASS with keep's general tricks: warped replay, settled batch norm, and a Dice term."""

    refreshes = True
    adds_dice = True

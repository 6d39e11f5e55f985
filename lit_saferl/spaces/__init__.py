"""Gymnasium spaces, to and from the flat rows that the library works on."""

from lit_saferl.spaces.actions import ActionCodec
from lit_saferl.spaces.leaves import Part
from lit_saferl.spaces.observations import ObservationCodec, View
from lit_saferl.spaces.plain import space_from_plain, space_to_plain

__all__ = ["ActionCodec", "ObservationCodec", "Part", "View", "space_from_plain", "space_to_plain"]

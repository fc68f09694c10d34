"""The state machine that records how far the pose can be trusted."""

from enum import Enum, auto


class LocalisationState(Enum):
    """All states except UNVERIFIED and VERIFIED are reported as `lost`. The map is read-only unless `is_verified`."""

    UNLOCALISED = auto()  # There is no pose in this map.
    INTERRUPTED = auto()  # Odometry failed while the pose was verified. The filter's pose remains as a prior.
    UNVERIFIED = auto()  # There is a pose, but no independent evidence that this is the mapped place.
    REJECTED = auto()  # Observations contradict an unverified pose.
    VERIFIED = auto()  # The pose and the place are confirmed.
    CONFLICTED = auto()  # Observations contradict a pose that was verified.

    @property
    def has_pose(self) -> bool:
        """Whether sightings can be associated using the filter's pose."""
        return self not in (LocalisationState.UNLOCALISED, LocalisationState.INTERRUPTED)

    @property
    def is_verified(self) -> bool:
        """Whether the place has been confirmed on the current pose track."""
        return self in (LocalisationState.VERIFIED, LocalisationState.CONFLICTED)

    @property
    def is_lost(self) -> bool:
        """Whether the pose must not be used."""
        return self not in (LocalisationState.UNVERIFIED, LocalisationState.VERIFIED)


class LocalisationEvent(Enum):
    """The inputs of `get_next_state`."""

    MAP_LOADED = auto()
    ODOMETRY_FAILED = auto()
    POSE_INITIALISED = auto()  # By relocalisation or by the user.
    PLACE_CONFIRMED = auto()  # Also raised for an empty map, whose frame the robot's pose defines.
    CONFLICT_DETECTED = auto()
    CONFLICT_RESOLVED = auto()


def get_next_state(state: LocalisationState, event: LocalisationEvent) -> LocalisationState:
    """Return the state that follows `state` after `event`. An event that does not apply leaves it unchanged."""
    match event, state:
        case LocalisationEvent.ODOMETRY_FAILED, LocalisationState.VERIFIED | LocalisationState.INTERRUPTED:
            return LocalisationState.INTERRUPTED
        case LocalisationEvent.ODOMETRY_FAILED | LocalisationEvent.MAP_LOADED, _:
            return LocalisationState.UNLOCALISED
        case LocalisationEvent.POSE_INITIALISED, _:
            return LocalisationState.UNVERIFIED
        case LocalisationEvent.PLACE_CONFIRMED, _:
            return LocalisationState.VERIFIED
        case LocalisationEvent.CONFLICT_DETECTED, LocalisationState.UNVERIFIED:
            return LocalisationState.REJECTED
        case LocalisationEvent.CONFLICT_DETECTED, LocalisationState.VERIFIED:
            return LocalisationState.CONFLICTED
        case LocalisationEvent.CONFLICT_RESOLVED, LocalisationState.REJECTED:
            return LocalisationState.UNVERIFIED
        case LocalisationEvent.CONFLICT_RESOLVED, LocalisationState.CONFLICTED:
            return LocalisationState.VERIFIED
    return state

"""The notes that hosts leave for each other, in the key-value store of JAX's coordinator."""

from typing import Any

from jax._src.distributed import global_state
from jax.errors import JaxRuntimeError

# Waits are cut into pieces, since Python handles no signal within one.
_PIECE_SECONDS = 2.0


def post(key: str, value: bytes) -> None:
    _client().key_value_set_bytes(f"fdjax/{key}", value, allow_overwrite=True)


def claim(key: str, value: bytes = b"claimed") -> bool:
    """Post unless another host has. Whether this one was first."""
    try:
        _client().key_value_set_bytes(f"fdjax/{key}", value)
    except JaxRuntimeError as error:
        if "ALREADY_EXISTS" not in str(error):
            raise
        return False
    return True


def look(key: str, seconds: float) -> bytes | None:
    try:
        return _client().blocking_key_value_get_bytes(f"fdjax/{key}", int(1000 * seconds))
    except JaxRuntimeError as error:
        if "DEADLINE_EXCEEDED" not in str(error):
            raise
        return None


def wait_for(key: str) -> bytes:
    """For as long as it takes: a host may have hours more to embed. The heartbeat notices a lost one."""
    while (value := look(key, _PIECE_SECONDS)) is None:
        pass
    return value


def under(folder: str) -> dict[str, bytes]:
    notes = _client().key_value_dir_get_bytes(f"fdjax/{folder}/")
    return {key.rpartition("/")[2]: value for key, value in notes}


def remove(key: str) -> None:
    _client().key_value_delete(f"fdjax/{key}")


def kept_here() -> bool:
    """Whether the coordinator runs in this process."""
    return global_state.service is not None


def _client() -> Any:
    return global_state.client

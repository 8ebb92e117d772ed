"""The scenario's `nccl` keys: NCCL's own variables, in lower case and without their prefix."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WrapValidator, model_validator

from stepwire.errors import SettingError
from stepwire.settings import Settings, Size, suggest

MAX_BUFFER_BYTES = 2**30  # NCCL keeps a buffer's size in an int
MAX_CHANNELS = 64
ALGORITHMS = ("ring", "tree", "nvls", "nvlstree", "pat", "collnetdirect", "collnetchain")
PROTOCOLS = ("ll", "ll128", "simple")
_IB_TIMEOUT_UNIT_S = 4.096e-6


def _in_bytes(given: Any) -> Any:
    """NCCL's variables are bare numbers of bytes, so those need no unit here."""
    return f"{given} B" if str(given).isdecimal() else given


def _allowed(choices: tuple[str, ...]) -> BeforeValidator:
    """As in NCCL: names with commas between them, or after a ^ the names to leave out."""

    def read(given: Any) -> str:
        text = ",".join(map(str, given)) if isinstance(given, list) else str(given)
        names = [name.strip().lower() for name in text.removeprefix("^").split(",")]
        if unknown := [name for name in names if name not in choices]:
            raise ValueError(f'"{unknown[0]}" is not a choice here; {suggest(unknown[0], choices)}')
        if not (kept := [name for name in choices if (name in names) != text.startswith("^")]):
            raise ValueError("this leaves no choice; leave out fewer")
        return ",".join(kept)

    return BeforeValidator(read)


def _buffer(given: Any, usual: Any) -> int:
    size_bytes: int = usual(_in_bytes(given))
    if not 2**12 <= size_bytes <= MAX_BUFFER_BYTES:
        raise ValueError(f'"{given}" is no size that NCCL works with; give 4 KiB to 1 GiB')
    return size_bytes


Buffer = Annotated[Size, WrapValidator(_buffer)]
Channels = Annotated[int, Field(ge=1, le=MAX_CHANNELS)]


class NcclSettings(Settings):
    """The defaults are those of NCCL 2.27."""

    tuned: bool = False  # no buffer limits any path
    buffsize: Buffer = 4 * 2**20
    ll_buffsize: Buffer = 512 * 2**10
    ll128_buffsize: Buffer = 4800 * 2**10
    p2p_net_chunksize: Buffer = 128 * 2**10
    min_nchannels: Channels | None = None
    max_nchannels: Channels | None = None
    nchannels_per_net_peer: Channels | None = None
    nvls_enable: Annotated[int, Field(ge=0, le=2)] = 2
    algo: Annotated[str, _allowed(ALGORITHMS)] | None = None
    proto: Annotated[str, _allowed(PROTOCOLS)] | None = None
    ib_timeout: int = Field(default=20, ge=1, le=31)
    ib_retry_cnt: int = Field(default=7, ge=0, le=7)

    @model_validator(mode="after")
    def _tuned_has_no_sizes(self) -> Self:
        if self.tuned:
            for key in ("buffsize", "ll_buffsize", "ll128_buffsize", "p2p_net_chunksize"):
                if getattr(self, key) != NcclSettings.model_fields[key].default:
                    raise SettingError(key, "with tuned: true no buffer is a limit; remove one of the two")
        return self

    def allows(self, key: Literal["algo", "proto"], name: str) -> bool:
        listed = getattr(self, key)
        return listed is None or name.lower() in listed.split(",")

    @property
    def timeout_s(self) -> float:
        """How long a NIC waits for an ACK before it sends again."""
        return float(_IB_TIMEOUT_UNIT_S * 2**self.ib_timeout)


def _word_or_mapping(given: Any) -> Any:
    if isinstance(given, dict):
        for key in given:
            own = str(key).lower().removeprefix("nccl_")
            if own != key and own in NcclSettings.model_fields:
                raise SettingError(key, f'these keys are in lower case and have no prefix; write "{own}"')
    if not isinstance(given, str):
        return given
    if given.lower() not in ("tuned", "default"):
        raise ValueError(f'"{given}" is not a choice here; write tuned, default, or keys like {{buffsize: 64 MiB}}')
    return {"tuned": given.lower() == "tuned"}


AnyNccl = Annotated[NcclSettings, BeforeValidator(_word_or_mapping)]

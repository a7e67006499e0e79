"""Where the agent runs, and how much of the machine it gets."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from app.core.errors import Code, Failure, invalid
from app.cursor.process import Launch

_PASSED_ON = (
    *("PATH", "LANG", "LC_ALL", "TZ", "CURSOR_API_KEY"),
    *("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"),
)
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime"),
    *("/etc/passwd", "/etc/group", "/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf"),
    *("/etc/ssl/certs", "/etc/pki/ca-trust", "/etc/pki/tls/certs"),
)


@dataclass
class OwnMachine:
    """Over stdio the caller is the person who started the server, and the agent runs as they would run it."""

    state_dir: Path

    def __post_init__(self) -> None:
        try:
            self.state_dir.mkdir(0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.state_dir).close()
        except OSError as error:
            raise invalid(f"Chats cannot be kept: {error}.", "Set CURSOR_STATE_DIR to a writable folder.") from None

    @property
    def is_isolated(self) -> bool:
        return False

    def folder_of(self, actor: str) -> Path:
        return self.state_dir / hashlib.sha256(actor.encode()).hexdigest()[:24]

    def workspace(self, given: str | None) -> Path:
        return _existing(Path(given or "."))

    @contextmanager
    def launch(self, command: Sequence[str], actor: str, workspace: Path, *, may_write: bool) -> Iterator[Launch]:
        ours = ("GATEPOST_", "MCP_TOKEN", "MCP_LEASE")
        yield Launch(
            command, {name: value for name, value in os.environ.items() if not name.startswith(ours)}, workspace
        )


@dataclass
class SharedMachine(OwnMachine):
    """Over HTTP each actor has a home of their own, and workspaces lie under the roots."""

    roots: Sequence[Path]
    shared: Sequence[Path]
    use_bubblewrap: bool

    def __post_init__(self) -> None:
        self.roots, self.shared = [_existing(each) for each in self.roots], [_existing(each) for each in self.shared]
        if any(self.state_dir.is_relative_to(each) for each in (*self.roots, *self.shared)):
            raise invalid("The actors' chats would lie where every agent can read.", "Set CURSOR_STATE_DIR elsewhere.")
        super().__post_init__()
        if self.use_bubblewrap:
            self._try_bubblewrap()

    @property
    def is_isolated(self) -> bool:
        return self.use_bubblewrap

    def workspace(self, given: str | None) -> Path:
        return _existing(self._confined(os.path.realpath(self.roots[0] / (given or ".").replace("\0", ""))))

    @contextmanager
    def launch(self, command: Sequence[str], actor: str, workspace: Path, *, may_write: bool) -> Iterator[Launch]:
        home = self.folder_of(actor) / "home"
        home.mkdir(0o700, parents=True, exist_ok=True)
        environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | {"HOME": str(home)}
        if not self.use_bubblewrap:
            yield Launch(command, environment, self.workspace(str(workspace)))
            return
        # Another run could swap the path for a symlink, so what is mounted is the very folder that was checked.
        descriptor = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY)
        try:
            self._confined(Path(f"/proc/self/fd/{descriptor}").readlink())
            program = Path(command[0]).resolve()
            wrapped = [
                # bubblewrap would die of SIGTERM and take the agent along before its grace time.
                *("env", "--ignore-signal=TERM", "bwrap", "--unshare-all", "--share-net", "--die-with-parent"),
                *("--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
                *self._read_only_mounts(program),
                *("--bind", str(home), str(home), "--bind-fd" if may_write else "--ro-bind-fd", str(descriptor)),
                *(str(workspace), "--chdir", str(workspace), "--"),
                *("env", "--default-signal=TERM", str(program), *command[1:]),
            ]
            # It starts outside the sandbox, so not in a folder where an agent could have left a program.
            yield Launch(wrapped, environment, Path("/"), [descriptor])
        finally:
            os.close(descriptor)

    def _read_only_mounts(self, program: Path) -> list[str]:
        """The CLI needs its folder. Where that or the system holds the chats or a root, an empty folder covers them."""
        is_in_home = Path.home().resolve().is_relative_to(program.parent)
        system = [*map(Path, _SYSTEM), program if is_in_home else program.parent]
        covered = [each for each in (self.state_dir, *self.roots) if not set(each.parents).isdisjoint(system)]
        mounts = [(each, ["--tmpfs", str(each)]) for each in covered]
        mounts += [(each, ["--ro-bind-try", str(each), str(each)]) for each in (*system, *self.shared)]
        return [word for _, words in sorted(mounts, key=lambda mount: len(mount[0].parts)) for word in words]

    def _confined(self, path: str | Path) -> Path:
        if not any(Path(path).is_relative_to(root) for root in self.roots):
            hint = f"Use a folder under: {', '.join(map(str, self.roots))}."
            raise Failure(Code.FORBIDDEN, "That workspace is outside this runner's roots.", hint)
        return Path(path)

    def _try_bubblewrap(self) -> None:
        problem = "it is not installed"
        if shutil.which("bwrap"):
            with self.launch(["/bin/sh", "-c", ":"], "", self.roots[0], may_write=False) as launch:
                tried = subprocess.run(
                    launch.command, env=launch.environment, pass_fds=launch.descriptors, capture_output=True, text=True
                )
            if tried.returncode == 0:
                return
            problem = tried.stderr.strip()
        hint = (
            "Install bubblewrap and allow user namespaces, or pass --container-is-boundary if one isolates this server."
        )
        raise invalid(f"Runs cannot be isolated with bubblewrap: {problem}.", hint)


def _existing(path: Path) -> Path:
    if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises for a name that is too long.
        raise invalid(f"{str(path)[:300]!r} is not a folder.", "Give the path of one that exists.")
    return path.resolve()

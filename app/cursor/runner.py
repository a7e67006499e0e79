"""Runs cursor-agent, a bounded number at a time."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

from app.core.errors import Code, Failure
from app.cursor import changes
from app.cursor.chats import Chat, Chats
from app.cursor.places import OwnMachine
from app.cursor.process import Child
from app.cursor.settings import CursorSettings
from app.cursor.transcript import MAX_PATHS, Report, Transcript

T = TypeVar("T")
Progress = Callable[[str], Awaitable[None]]

_LINGER_SECONDS = 2
_QUESTION_SECONDS = 20
_MAX_ANSWER_BYTES = 100_000


class Runner:
    def __init__(self, settings: CursorSettings, place: OwnMachine) -> None:
        self.settings = settings
        self.place = place
        self._grace = settings.kill_grace_seconds
        self._slots = asyncio.Semaphore(settings.max_concurrency)
        self._question_slots = asyncio.Semaphore(2)
        self._active: list[Chat] = []
        self._a_run_ended = asyncio.Event()
        self._jobs: set[asyncio.Task[Any]] = set()
        self._is_stopping = False

    def chats(self, actor: str) -> Chats:
        return Chats(self.place.folder_of(actor))

    async def run(self, actor: str, chat: Chat, prompt: str, seconds: int, progress: Progress) -> Report:
        return await self._supervised(self._run(actor, chat, prompt, seconds, progress))

    async def question(self, actor: str, *arguments: str) -> str:
        """The output of a quick command, such as `models`."""
        return await self._supervised(self._question(actor, arguments))

    async def stop(self) -> None:
        """Asked a second time, it stops waiting: whoever asks is about to kill this process."""
        if self._is_stopping:
            self._grace = 0
        self._is_stopping = True
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)

    async def _supervised(self, work: Coroutine[Any, Any, T]) -> T:
        """The SDK would cancel each step of a clean-up too. In a task of its own, the work is cancelled once."""
        self._jobs.add(job := asyncio.create_task(work))
        job.add_done_callback(self._jobs.discard)
        try:
            if not self._is_stopping:
                await asyncio.wait([job])
        finally:
            job.cancel()
        if not job.done() or job.cancelled():
            raise Failure(Code.BUSY, "The runner is shutting down, and stopped this run.", "Check the workspace.")
        return job.result()

    async def _run(self, actor: str, chat: Chat, prompt: str, seconds: int, progress: Progress) -> Report:
        transcript, may_write = Transcript(), chat.mode == "agent"
        is_watched = may_write or not self.place.is_isolated
        async with self._turn(chat):
            before = await asyncio.to_thread(changes.snapshot, chat.workspace) if is_watched else {}
            async with self._child(self._arguments(chat), prompt, actor, chat.workspace, may_write=may_write) as child:
                try:
                    is_in_time = await _follow(child, transcript, seconds, progress)
                finally:
                    if transcript.session_id:
                        self.chats(actor).save(transcript.session_id, chat)
            after = await asyncio.to_thread(changes.snapshot, chat.workspace) if is_watched else {}

        report = transcript.report(child.stderr)
        if not is_in_time:
            _fail(report, "timeout", f"The run was stopped after {seconds} s.")
        elif transcript.outcome is None:
            _fail(report, "error", f"cursor-agent exited with code {child.exit_code} and no result. {child.stderr}")
        _reconcile(report, chat, changes.changed(before, after))
        return report

    def _arguments(self, chat: Chat) -> list[str]:
        options = {
            "--sandbox": self.settings.sandbox,
            "--resume": chat.session_id,
            "--model": None if chat.model == "auto" else chat.model,
            "--mode": None if chat.mode == "agent" else chat.mode,
            "--workspace": str(chat.workspace),
        }
        force = ["--force"] if self.settings.allow_yolo and chat.mode == "agent" else []
        given = [word for flag, value in options.items() if value for word in (flag, value)]
        return ["-p", "--output-format", "stream-json", "--trust", *force, *given]

    async def _question(self, actor: str, arguments: Sequence[str]) -> str:
        output, command = bytearray(), f"`cursor-agent {' '.join(arguments)}`"
        hint = "Run it in a terminal to see why."
        async with (
            self._question_slots,
            self._child(arguments, "", actor, self.place.workspace(None), may_write=False) as child,
        ):
            try:
                async with asyncio.timeout(_QUESTION_SECONDS):
                    async for line in child.lines():
                        output += (line + b"\n")[: _MAX_ANSWER_BYTES - len(output)]
            except TimeoutError:
                raise Failure(Code.TIMEOUT, f"{command} did not end within {_QUESTION_SECONDS} s.", hint) from None
            await child.linger(_LINGER_SECONDS)
        if child.exit_code:
            message = f"{command} failed with code {child.exit_code}. {child.stderr}"
            raise Failure(Code.UPSTREAM_UNAVAILABLE, message, hint)
        return output.decode(errors="replace").strip()

    @asynccontextmanager
    async def _child(
        self, arguments: Sequence[str], stdin: str, actor: str, workspace: Path, *, may_write: bool
    ) -> AsyncIterator[Child]:
        if not (program := shutil.which("cursor-agent") or shutil.which("agent")):
            hint = "Install the Cursor CLI from https://cursor.com/cli, and put its folder on this server's PATH."
            raise Failure(Code.NOT_FOUND, "Neither cursor-agent nor agent is on the PATH.", hint)
        async with AsyncExitStack() as stack:
            try:
                command = [str(Path(program).absolute()), *arguments]
                launch = stack.enter_context(self.place.launch(command, actor, workspace, may_write=may_write))
                child = await stack.enter_async_context(Child.running(launch, stdin, lambda: self._grace))
            except OSError as error:
                raise Failure(Code.UPSTREAM_UNAVAILABLE, f"{program} cannot start: {error}.", "Reinstall it.") from None
            yield child

    @asynccontextmanager
    async def _turn(self, chat: Chat) -> AsyncIterator[None]:
        while any(self._must_wait(chat, other) for other in self._active):
            self._a_run_ended.clear()
            await self._a_run_ended.wait()
        self._active.append(chat)
        try:
            async with self._slots:
                yield
        finally:
            self._active.remove(chat)
            self._a_run_ended.set()

    def _must_wait(self, chat: Chat, other: Chat) -> bool:
        """One chat takes one turn at a time. Without a read-only mount, a reader would get a writer's blame."""
        overlaps = chat.workspace.is_relative_to(other.workspace) or other.workspace.is_relative_to(chat.workspace)
        is_mixed = (chat.mode == "agent") != (other.mode == "agent") and not self.place.is_isolated
        return (overlaps and is_mixed) or (chat.session_id is not None and chat.session_id == other.session_id)


async def _follow(child: Child, transcript: Transcript, seconds: int, progress: Progress) -> bool:
    """Returns whether it ended in time."""
    last = None
    try:
        async with asyncio.timeout(seconds):
            async for line in child.lines():
                if (message := transcript.hear(line)) and message != last:
                    await progress(last := message)
                if transcript.outcome:
                    break
    except TimeoutError:
        return False
    await child.linger(_LINGER_SECONDS)
    return True


def _reconcile(report: Report, chat: Chat, seen: Sequence[str]) -> None:
    changed = dict.fromkeys([*(str(chat.workspace / path) for path in report.files_changed), *seen])
    proposed = (str(chat.workspace / path) for path in report.files_proposed)
    report.files_proposed = [path for path in proposed if path not in changed][:MAX_PATHS]
    report.files_changed = list(changed)[:MAX_PATHS]
    if len(changed) > MAX_PATHS:
        report.notices.append(f"files_changed lists {MAX_PATHS:,} of {len(changed):,} files.")
    if chat.session_id and report.session_id not in {None, chat.session_id}:
        report.notices.append("cursor-agent no longer has that chat, so it answered in a new one without its history.")
    if changed and chat.mode != "agent":
        _fail(
            report, "error", f"Files changed during this {chat.mode} run, which must change none. Review files_changed."
        )


def _fail(report: Report, status: str, message: str) -> None:
    report.status, report.is_error, report.result = status, True, f"{message.strip()}\n\n{report.result}".strip()

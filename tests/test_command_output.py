"""What a command prints cannot fill the disk, and a full disk cannot hide that it has run."""

import os
import signal
from pathlib import Path

from support.templates import command
from support.waiting import until

MIB = 1 << 20


def test_only_the_end_of_a_long_log_stays_on_disk(belay):
    def used():
        return sum(path.stat().st_blocks * 512 for path in belay.home.glob("*.run/*/*/*"))

    script = f"""yes | head -c {32 * MIB}; yes | head -c {32 * MIB} >>"$BELAY_OUTPUT"
        echo last words; touch printed; while [ -e printed ]; do sleep 0.05; done; exit 1"""
    run = belay.deploying({"Chatty": command(Create=script, Delete=":")})
    until((belay.folder / "printed").exists, "the output")
    until(lambda: used() < 5 * MIB, "the output to be trimmed")
    (belay.folder / "printed").unlink()
    run.finish(3).says("last words")


def test_the_output_of_a_background_process_is_dropped(belay):
    script = f"""(until [ -e go ]; do sleep 0.05; done; yes | head -c {8 * MIB}; touch printed
        exec sleep 60) & echo $! >pid"""
    belay.deploy({"Daemon": command(Create=script)})
    pid = int((belay.folder / "pid").read_text())
    (belay.folder / "go").touch()
    until((belay.folder / "printed").exists, "the output")
    until(lambda: Path(f"/proc/{pid}/fd/1").stat().st_size == 0, "the output to be dropped")
    os.kill(pid, signal.SIGKILL)


def test_a_result_is_recorded_in_space_that_was_set_aside(belay):
    script = "echo ran >>runs; until [ -e go ]; do sleep 0.05; done"
    run = belay.deploying({"Once": command(Create=script, Delete=":")})
    until((belay.folder / "runs").exists, "the command")
    run.kill()
    (status,) = belay.home.glob("*.run/*/*/status")
    before = status.stat()
    (belay.folder / "go").touch()
    until(lambda: status.read_text().strip(), "the result")
    after = status.stat()
    assert (after.st_ino, after.st_size) == (before.st_ino, before.st_size)
    belay("recover")
    assert (belay.folder / "runs").read_text() == "ran\n"

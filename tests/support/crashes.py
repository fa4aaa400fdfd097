"""Kills belay at chosen calls to the cloud."""

import itertools
import signal


def run_killing(belay, proxy, is_fatal, *args):
    """Runs belay, and kills it once a fatal call has taken effect, before it hears so."""

    def rule(call):
        if run.process.returncode is not None:
            return None
        reply = proxy.forward(call)
        if call.changes and reply.status < 300 and is_fatal(call):
            run.kill()
        return reply

    with proxy.turn:
        run = belay.start(*args, "--yes")
        proxy.rule = rule
    result = run.finish(None)
    proxy.drain()
    proxy.mend()
    return result


def nth(point):
    calls = itertools.count(1)
    return lambda _: next(calls) == point


def each_crash(belay, proxy, prepare, *args):
    """Runs the command once for each of its changing calls, and yields after killing it there."""
    for point in itertools.count(1):
        prepare()
        result = run_killing(belay, proxy, nth(point), *args)
        if result.code != -signal.SIGKILL:
            assert point > 1, f"nothing was killed:\n{result.err}"
            return
        yield f"killed after call {point}, {proxy.changes()[-1].action}"


def first_sightings():
    """Picks each call once, so that its replay gets through."""
    seen = set()

    def is_new(call):
        was_seen = call.identity in seen
        seen.add(call.identity)
        return not was_seen

    return is_new

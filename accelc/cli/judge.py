"""accelc judge"""

import click

from accelc.backends.mncore.judge import MAX_SUBMISSION_BYTES, judge, read_source

_SHOWN = 10


@click.command()
@click.argument("testcase")
@click.argument("answer")
def command(testcase: str, answer: str) -> None:
    """Give the MN-Core Challenge's verdict and line count for an answer. Either file may be packed as .xz."""
    verdict = judge(read_source(testcase), read_source(answer), testcase, answer)
    size = f"{verdict.lines} lines ({verdict.steps} PE steps, {verdict.moves} MVs), {verdict.size} bytes"
    if verdict.is_accepted:
        click.echo(f"ACCEPTED: {size}")
        if verdict.size > MAX_SUBMISSION_BYTES:
            click.echo(f"note: the contest's form takes at most {MAX_SUBMISSION_BYTES} bytes", err=True)
        return
    if not verdict.is_finished:
        click.echo(f"REJECTED: the answer waits for a tag that nothing raises; {size}")
    else:
        click.echo(f"REJECTED: {len(verdict.mismatches)} of {verdict.checked} elements are wrong; {size}")
    for element, actual, expected, tolerance in verdict.mismatches[:_SHOWN]:
        click.echo(
            f"  {element}: got {actual!r}, expected {expected!r}" + (f" within {tolerance:g}" if tolerance else "")
        )
    raise SystemExit(1)

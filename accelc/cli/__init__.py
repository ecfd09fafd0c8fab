"""The `accelc` command. Each subcommand is the `command` of a module here, loaded only when it is used."""

import importlib
from typing import Any

import click

from accelc.errors import AccelcError

COMMANDS = {
    "check": "Test a kernel against NumPy on the chips' emulators.",
    "compile": "Write a kernel's MN-Core assembly or Metalium C++.",
    "run": "Run a kernel or a saved program on an emulator.",
    "profile": "Show where a kernel's modelled time goes.",
    "tune": "Search for a faster schedule.",
    "plan": "Budget a language model's memory and bandwidth on a machine.",
    "emulate": "Check and run any MN-Core 2 assembly.",
    "judge": "Give the MN-Core Challenge's verdict on an answer.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"accelc.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except AccelcError as error:
            raise click.ClickException(str(error)) from None
        except MemoryError:
            raise click.ClickException("this machine has too little memory for these arrays") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="accelc")
def main() -> None:
    """Compile NumPy functions for MN-Core 2 and Tenstorrent Tensix, and run them with no card.

    \b
    Put a kernel in a file, say double.py:
        import accelc
        @accelc.kernel
        def double(x):
            return 2 * x

    \b
    Then, for a target of mncore, tensix (the same as wormhole) or blackhole:
        accelc check double.py --arg 'x=float32[64,64]'
        accelc compile double.py --arg 'x=float32[64,64]' --target tensix -o out
        accelc run double.py --target mncore --input x=x.npy -o y.npy
    """

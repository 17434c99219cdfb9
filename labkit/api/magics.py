"""`%load_ext labkit`, which adds the `%%monitor` cell magic."""

import argparse
import ast
import shlex
from typing import Any

from labkit.api.monitor import monitor

_USAGE = "%%monitor [NAME] [--save FILE] [--label TEXT] [--hang-after SECONDS] [--view VIEW] [--no-keep]"


def load_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%load_ext labkit`."""
    from IPython.core.magic import no_var_expand

    def monitor_cell(line: str, cell: str) -> Any:
        options = _parse(line)
        name = options.pop("name")
        statements, last_value = _compile(shell, cell)
        with monitor(**options) as run:
            if name:
                shell.user_ns[name] = run
            exec(statements, shell.user_global_ns, shell.user_ns)
            return eval(last_value, shell.user_global_ns, shell.user_ns)

    monitor_cell.__doc__ = f"Run the cell under labkit.monitor. The variable NAME gets the Run.\n\n{_USAGE}"
    shell.register_magic_function(no_var_expand(monitor_cell), "cell", "monitor")


def _parse(line: str) -> dict[str, Any]:
    from IPython.core.error import UsageError

    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False, allow_abbrev=False)
    parser.add_argument("name", nargs="?")
    parser.add_argument("--save")
    parser.add_argument("--label", default="")
    parser.add_argument("--hang-after", type=float, default=60.0)
    parser.add_argument("--view", default="auto")
    parser.add_argument("--no-keep", dest="keep", action="store_false")
    try:
        options, unknown = parser.parse_known_args(shlex.split(line, comments=True))
        if unknown or not (options.name or "run").isidentifier():
            raise ValueError(f"cannot use {(unknown or [options.name])[0]!r}")
    except (argparse.ArgumentError, ValueError) as error:
        raise UsageError(f"{error}. Write: {_USAGE}") from None
    return vars(options)


def _compile(shell: Any, cell: str) -> tuple[Any, Any]:
    """The cell's statements and its closing expression, numbered as the user sees them."""
    blank_lines = "\n" * (1 + cell[: len(cell) - len(cell.lstrip())].count("\n"))  # the first is the magic's
    source = blank_lines + shell.transform_cell(cell)
    file = shell.compile.cache(source, _running_cell_number(shell), raw_code=source)
    module = shell.transform_ast(shell.compile.ast_parse(source, filename=file))
    last: ast.expr = ast.Constant(None, lineno=1, col_offset=0)
    if module.body and isinstance(module.body[-1], ast.Expr) and not source.rstrip().endswith(";"):
        last = module.body.pop().value
    return shell.compile(module, file, "exec"), shell.compile(ast.Expression(last), file, "eval")


def _running_cell_number(shell: Any) -> int:
    # IPython 9 increments `execution_count` before a cell runs, and IPython 8 after.
    return len(shell.history_manager.input_hist_raw) - 1

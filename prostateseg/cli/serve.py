"""The `serve` command: its options, and starting the node with them."""

import argparse
import math
import re
from contextlib import suppress
from pathlib import Path

from prostateseg.cli.numbers import positive
from prostateseg.errors import InputError

_LATE_WAITS = 10
_DAY_S = 24 * 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Give a parser the node's options."""
    add = parser.add_argument
    add("work", type=Path, metavar="WORK", help="the node's own folder, for series that are under way and its log")
    add("--allow", type=_titles, action="extend", required=True, metavar="AE[,AE]", help="the callers' AE titles")
    add("--send-to", type=_destination, metavar="AE@HOST:PORT", help="default: leave the files in WORK/results")
    add("--send-images", action="store_true", help="send the CT as well, before its structure set")
    add("--port", type=_port, default=11112, help="default: %(default)s")
    add("--host", default="127.0.0.1", metavar="ADDRESS", help="where to listen; default: on this computer only")
    add("--ae-title", "--aet", type=_title, default="PROSTATESEG", metavar="AE", help="default: %(default)s")
    add("--wait", type=_amount, default=30, metavar="SECONDS", help="the quiet that ends a series; default: 30")
    add("--model", type=Path, metavar="M.npz", help="made by train-ct; default: the built-in model")
    add("--names", type=Path, metavar="N.csv", help="the clinic's names and colours for the structures")
    add("--protocol", metavar="NAME|FILE", help="also derive this protocol's targets and walls")

    add = parser.add_argument_group("limits").add_argument
    summary = f"keep delivered images this long, for late slices; default: {_LATE_WAITS} times --wait"
    add("--late", type=_amount, metavar="SECONDS", help=summary)
    add("--keep-days", type=_amount, default=7, metavar="DAYS", help="keep anything else this long; default: 7")
    add("--max-associations", type=positive, default=8, metavar="N", help="at one time; default: 8")
    add("--max-series-mb", type=_amount, default=2000, metavar="MB", help="default: 2000")
    add("--max-work-gb", type=_amount, default=20, metavar="GB", help="default: 20")

    add = parser.add_argument_group("TLS, in both directions: give all three").add_argument
    add("--tls-cert", type=Path, metavar="PEM", help="the node's certificate")
    add("--tls-key", type=Path, metavar="PEM", help="its private key")
    add("--tls-ca", type=Path, metavar="PEM", help="the authority that signed the callers' and the destination's")


def run(arguments: argparse.Namespace) -> int:
    """Serve until Ctrl+C or the service manager stops the node, which is its ordinary end."""
    from prostateseg.node.settings import Destination, Settings, Tls

    tls_files = [arguments.tls_cert, arguments.tls_key, arguments.tls_ca]
    if any(tls_files) and not all(tls_files):
        raise InputError("TLS needs all three of --tls-cert, --tls-key and --tls-ca.")
    if arguments.send_images and not arguments.send_to:
        raise InputError("--send-images needs --send-to.")
    if not arguments.host.strip():  # as from a variable that was not set; sockets take it to mean every address
        raise InputError("--host is empty. Give the address to listen on.")
    settings = Settings(
        work=arguments.work.absolute(),
        host=arguments.host,
        port=arguments.port,
        title=arguments.ae_title,
        callers=tuple(arguments.allow),
        destination=Destination(*arguments.send_to) if arguments.send_to else None,
        send_images=arguments.send_images,
        tls=Tls(*tls_files) if all(tls_files) else None,
        wait_s=arguments.wait,
        late_s=_LATE_WAITS * arguments.wait if arguments.late is None else arguments.late,
        keep_s=arguments.keep_days * _DAY_S,
        most_associations=arguments.max_associations,
        most_series_bytes=round(arguments.max_series_mb * 10**6),
        most_work_bytes=round(arguments.max_work_gb * 10**9),
        model=arguments.model,
        names=arguments.names,
        protocol=arguments.protocol,
    )
    try:
        from prostateseg.node.service import serve
    except ModuleNotFoundError as error:
        raise InputError(f"The node needs {error.name}. Install it with: pip install pynetdicom") from error
    with suppress(KeyboardInterrupt):
        serve(settings)
    return 0


def _title(text: str) -> str:
    title = text.strip()
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title):
        raise argparse.ArgumentTypeError(f"{text!r} is not an AE title, which has 1 to 16 plain characters")
    return title


def _titles(text: str) -> list[str]:
    return [_title(title) for title in text.split(",")]


def _destination(text: str) -> tuple[str, str, int]:
    parts = re.fullmatch(r"(.+)@\[?([^\s@\[\]]+)\]?:(\d+)", text.strip())
    if not parts:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form AE@HOST:PORT")
    return _title(parts[1]), parts[2], _port(parts[3])


def _port(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**16:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port, from 1 to 65535")
    return int(text)


def _amount(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")

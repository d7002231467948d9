"""Optional packages."""

import importlib.util

from canter.core.errors import CanterError


def installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def require(package: str, extra: str, purpose: str) -> None:
    if not installed(package):
        raise CanterError(
            f'{purpose} needs the package {package}. Install Canter with its extra: pip install ".[{extra}]"'
        )

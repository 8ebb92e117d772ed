"""The ranks use private interfaces of one release of PyTorch. Installing a script's own needs can replace it."""

from importlib.metadata import PackageNotFoundError, requires, version

from stepwire.errors import PrerequisiteError


def pinned_release() -> str:
    return next(each.partition("==")[2] for each in requires("stepwire") or () if each.startswith("torch=="))


def torch_problem() -> str | None:
    try:
        installed = version("torch")
    except PackageNotFoundError:
        return "PyTorch is not installed"
    if installed.partition("+")[0] == pinned_release():
        return None
    return f"PyTorch {installed} is installed, and stepwire needs {pinned_release()}"


def require_pinned_torch() -> None:
    if problem := torch_problem():
        raise PrerequisiteError(f"{problem}; run: pip install torch=={pinned_release()}")

"""Which files of a folder or a pattern are the table. Spark lists them, so they are the ones that it would read."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from sparkcf.backends.failures import JAVA_ERRORS
from sparkcf.backends.files import Location, is_hidden, load_literally
from sparkcf.backends.session import location
from sparkcf.errors import InputError
from sparkcf.io.table import TableOptions

_FILTERS = ("pathGlobFilter", "modifiedBefore", "modifiedAfter")


@dataclass(frozen=True)
class Listing:
    roots: list[str]  # for Spark to load
    files: dict[str, tuple[str, ...]]  # each file, and the names of the partitions that it lies in
    base: str  # above the partitions
    recursive: bool = False


def list_files(source: Location, role: str, options: TableOptions) -> Listing:
    """Returns the files of a path or a pattern, and refuses a folder of which Spark would read only a part."""
    if source.exists() and not source.is_folder():
        if is_hidden(source.name):
            raise InputError(f"Spark reads no file whose name starts with _ or a dot. Rename {source}.")
        base = _base(source, options)
        return Listing([source.uri], {source.uri: _partitions(source.uri, base)}, base)
    roots = [match.uri for match in source.matches() if not _hidden_by_wildcard(source.uri, match.uri)]
    base = _base(source, options)
    everything = _listed(source, roots, options, recursive=True) if roots else []
    if options.is_on("recursiveFileLookup"):
        return Listing(roots, dict.fromkeys(everything, ()), base, recursive=True)
    tops = set(roots)
    if all(file in tops or file.rpartition("/")[0] in tops for file in everything):
        return Listing(roots, {file: _partitions(file, base) for file in everything}, base)
    return _with_subfolders(source, roots, base, everything, role, options)


def _with_subfolders(
    source: Location, roots: list[str], base: str, everything: list[str], role: str, options: TableOptions
) -> Listing:
    """Returns the listing of a source that has folders in it, which may or may not be partitions."""
    everywhere = f"--set {role}.options.recursiveFileLookup=true"
    try:
        files = {file: _partitions(file, base or _root_of(file, roots)) for file in _listed(source, roots, options)}
    except JAVA_ERRORS as error:
        if "onflicting" not in str(error):
            raise
        raise InputError(
            f"{source} mixes partitions with other folders, which Spark cannot read as one table. Move the others "
            f"away, or read every file beneath it, without the partitions' columns: {everywhere}"
        ) from None
    if any(files.values()):  # Spark lists the files beside the partitions, but does not read them
        files = {file: partitions for file, partitions in files.items() if partitions}
    if not files:
        return Listing(roots, dict.fromkeys(everything, ()), base, recursive=True)
    passed = [file for file in everything if file not in files]
    if passed and options.of_spark("recursiveFileLookup") is None:
        raise InputError(
            f"Spark reads a folder's own files, or its partitions, and would pass over {len(passed):,} files under "
            f"{source}, such as {passed[0].removeprefix(source.uri + '/')}. To read every file, without the "
            f"partitions' columns: {everywhere} (or false, to leave those out)."
        )
    return Listing(roots, files, base or roots[0])


def _base(source: Location, options: TableOptions) -> str:
    if given := options.of_spark("basePath"):
        return location(source.spark, given).uri
    return source.uri if source.is_folder() else ""


def _listed(source: Location, roots: list[str], options: TableOptions, recursive: bool = False) -> list[str]:
    names = _FILTERS if recursive else (*_FILTERS, "basePath")
    given = {name: options.of_spark(name) for name in names if options.of_spark(name)}
    reader = source.spark.read.format("binaryFile").options(recursiveFileLookup=recursive, **given)
    files = load_literally(reader, roots).inputFiles()
    return sorted(re.sub(r"^(\w+):///", r"\1:/", unquote(file)) for file in files)


def _hidden_by_wildcard(pattern: str, match: str) -> bool:
    """Says whether a wildcard met a hidden name: `log/*` does not mean `log/_temporary`."""
    parts = zip(pattern.split("/"), match.split("/"))
    return any(is_hidden(name) and not wanted.startswith(("_", ".")) for wanted, name in parts)


def _root_of(file: str, roots: list[str]) -> str:
    return next((root for root in roots if file.startswith(f"{root}/")), "")


def _partitions(file: str, base: str) -> tuple[str, ...]:
    return tuple(re.findall(r"/([^/=]+)=[^/]*(?=/)", file.removeprefix(base))) if base else ()

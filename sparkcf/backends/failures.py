"""Making Spark's errors readable."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkcf.errors import InputError

try:
    from py4j.protocol import Py4JError, Py4JJavaError
except ImportError:  # pyspark-client has no JVM
    Py4JError = Py4JJavaError = PySparkException

# How an InputError appears in an executor's traceback. Checks written in Spark SQL raise with the same words.
INPUT_ERROR_MARK = "sparkcf.errors.InputError: "
JAVA_ERRORS = (Py4JJavaError, PySparkException)
JVM_LOSS = (Py4JError, OSError)

_FAILED_IO = re.compile(
    r"\b(java\.(io|net|nio)\.[\w.]*|hadoop\.(fs|hdfs|ipc|net)\.[\w.]*|awssdk\.[\w.]*|[\w.]*(IO|SQLTransient\w*|SQLRecoverable))"
    r"(Exception|Error)\b"
)
# Failures of input and output that a second try would meet again: a refusal, or a file that is not what it claims.
_LASTING = re.compile(
    r"FileNotFound|AccessControl|AccessDenied|UnsupportedFileSystem|UnsupportedEncoding|URISyntax|NotDirectory"
    r"|FileAlreadyExists|Mkdirs failed|Permission denied|Read-only|Illegal file pattern|no schema specified"
    r"|not a Parquet file|can not read class|FAILED_TO_UNCOMPRESS|ChecksumException|FileFormatException"
    r"|MALFORMED_RECORD|ZipException|not a gzip|Unexpected end of input|incorrect (header|data) check"
    r"|invalid (block|distance|code|stored)|UnknownStore"
)
_DENIED = re.compile(r"AccessControlException|AccessDeniedException|UnknownStoreException|\(Permission denied\)")
_JOB_DESCRIPTION = "spark.job.description"
_UNSUPPORTED = re.compile(r"NOT_SUPPORTED_WITH_SERVERLESS|UNSUPPORTED_DATA_SOURCE_WRITE")
_OVERSIZED_REQUEST = re.compile(r"Sent message larger than max|gRPC message exceeds maximum size")
_SECRET = re.compile(
    r"(?<=://)[^/@\s]+:[^/@\s]*(?=@)|(?<=[;&?])[\w-]*(token|password|secret|key|sig)\w*=[^;&\s]+", re.I
)


def is_connect(spark: SparkSession) -> bool:
    """Returns whether it is a Connect session, or a platform's subclass of one. The class would import gRPC."""
    return any(kind.__module__.startswith("pyspark.sql.connect.") for kind in type(spark).__mro__)


@contextmanager
def step(spark: SparkSession, description: str) -> Iterator[None]:
    """Names the jobs inside in Spark's UI, and lets an executor's InputError out as itself."""
    context: Any = None if is_connect(spark) else spark.sparkContext
    if context:
        outer = context.getLocalProperty(_JOB_DESCRIPTION)
        context.setLocalProperty(_JOB_DESCRIPTION, f"sparkcf: {description}")
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        text = full_text(error)
        if match := re.search(re.escape(INPUT_ERROR_MARK) + r"(.*?)( SQLSTATE: \w+)?$", text, re.MULTILINE):
            raise InputError(match[1]) from None
        if _OVERSIZED_REQUEST.search(text):
            raise InputError(
                "a request was larger than the Spark Connect server takes. Set SPARKCF_SCRATCH to a folder that Python "
                "can open here and on the executors, so that large tables go there instead."
            ) from None
        match = re.search(r"(?:error while reading file|Could not read footer for file:?) (\S+)", text)
        if match and "FILE_NOT_EXIST" not in text:  # a file that vanished while it was read may be back next time
            raise explained(error, f"cannot read {match[1].rstrip('.')}", " Mend or export it again.") from None
        raise
    finally:
        if context and context._jsc is not None:
            context.setLocalProperty(_JOB_DESCRIPTION, outer)


@contextmanager
def without_query_traces() -> Iterator[None]:
    """Stops PySpark 4 from printing the trace of every SQL error, even of one that is caught and explained."""
    with ExitStack() as restoring:
        with suppress(ImportError):
            from pyspark.logger import PySparkLogger

            for logger in map(PySparkLogger.getLogger, ("SQLQueryContextLogger", "DataFrameQueryContextLogger")):
                restoring.callback(setattr, logger, "disabled", logger.disabled)
                logger.disabled = True
        yield


def is_outage(error: Exception) -> bool:
    """Returns whether a file system or a server failed, so that the same run may succeed later."""
    messages = "\n".join(line for line in full_text(error).splitlines() if not line.lstrip().startswith("at "))
    has_failed = _FAILED_IO.search(messages) or "UNAVAILABLE" in messages or "RETRIES_EXCEEDED" in messages
    return bool(has_failed) and not _LASTING.search(messages)


def is_unsupported(error: Exception) -> bool:
    """Returns whether a serverless platform refused the operation as such, whatever its data."""
    return bool(_UNSUPPORTED.search(str(error)))


def explained(error: Exception, what: str, remedy: str = "") -> Exception:
    """Returns an OSError for an outage, which is worth a retry; a PermissionError for a refusal; or an InputError."""
    message = f"{what}: {root_cause(error)}"
    if _DENIED.search(full_text(error)):
        return PermissionError(f"{message}. Check the path, and this job's keys and permissions.")
    return OSError(message) if is_outage(error) else InputError(f"{message}.{remedy}")


def root_cause(error: Exception) -> str:
    """Returns the one line of a Java or Python trace that says what happened."""
    lines = re.findall(r"^(?:Caused by: |: )?[\w.$]*(?:Error|Exception)\w*: (.+)$", full_text(error), re.MULTILINE)
    cause = lines[-1] if lines else next(iter(str(error).strip().splitlines()), type(error).__name__)
    return re.sub(r" SQLSTATE: \w+", "", cause)[:400].rstrip(". ")


def redacted(text: str) -> str:
    """Returns the text without the passwords and tokens that a URL can hold."""
    return _SECRET.sub("***", text)


def full_text(error: Exception) -> str:
    return f"{error}\n{getattr(error, '_stackTrace', None) or getattr(error, 'stackTrace', None) or ''}"

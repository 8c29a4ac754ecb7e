"""A connection to MongoDB whose failures are short messages that never hold the URI."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bson.errors import BSONError
from pymongo import MongoClient, errors
from pymongo.collection import Collection

from flash_eval_pipeline.core.contract.sources import Mongo
from flash_eval_pipeline.core.errors import FlashEvalError, suggest

_WAITS_MS = {"serverSelectionTimeoutMS": 4000, "connectTimeoutMS": 4000}
_UNAUTHORIZED, _BAD_CREDENTIALS, _ATLAS_ERROR = 13, 18, 8000


@contextmanager
def connect(mongo: Mongo) -> Iterator[Collection[dict[str, Any]]]:
    variable, place = mongo.uri_env, f"{mongo.database}.{mongo.collection}"
    try:
        with _client(variable) as client:
            _require_collection(client, mongo)
            yield client[mongo.database][mongo.collection]
    except errors.ConnectionFailure as error:
        check = "its TLS settings" if "SSL" in str(error) else "the host and port, and that it is running"
        raise FlashEvalError(f"Cannot reach the MongoDB server in {variable}. Check {check}.") from None
    except errors.ConfigurationError as error:
        if "wire version" in str(error):
            raise FlashEvalError(f"The server in {variable} is too old. Export its rows to a file.") from None
        if re.search("DNS|nameservers|resolution lifetime", str(error)):
            raise FlashEvalError(
                f"The host in {variable} cannot be looked up in DNS. Check its name, that the cluster is not "
                "paused, and that this network answers SRV queries."
            ) from None
        raise _bad_uri(variable) from None
    except errors.OperationFailure as error:
        raise FlashEvalError(_refused(error, variable, place)) from None
    except (errors.PyMongoError, BSONError, OverflowError) as error:
        raise FlashEvalError(f"{place} cannot be read: {error}. Check `source` in the contract.") from None


def _client(variable: str) -> MongoClient[dict[str, Any]]:
    uri = os.environ.get(variable, "").strip()
    if not uri:
        raise FlashEvalError(f"{variable} is not set. Set it to MongoDB's connection string, in the shell or in .env.")
    if not uri.startswith(("mongodb://", "mongodb+srv://")):
        raise _bad_uri(variable)
    defaults: dict[str, Any] = _WAITS_MS | {"uuidRepresentation": "standard", "appname": "flash-eval"}
    defaults["readPreference"] = "secondaryPreferred"  # A scan should not slow the application's writes.
    options = {name: value for name, value in defaults.items() if f"{name.lower()}=" not in uri.lower()}
    try:
        with warnings.catch_warnings(action="ignore"):  # They quote parts of the URI.
            return MongoClient(uri, tz_aware=True, datetime_conversion="DATETIME_AUTO", **options)
    except (ValueError, OSError):
        raise _bad_uri(variable) from None


def _bad_uri(variable: str) -> FlashEvalError:
    return FlashEvalError(
        f"{variable} is not a usable MongoDB connection string. Write mongodb://USER:PASSWORD@HOST:PORT, "
        "percent-encode any @, : or / in the password, and check the host and options."
    )


def _require_collection(client: MongoClient[dict[str, Any]], mongo: Mongo) -> None:
    names = client[mongo.database].list_collection_names(authorizedCollections=True, nameOnly=True)
    if mongo.collection in names:
        return
    if names:
        remedy = suggest(mongo.collection, sorted(names))
        raise FlashEvalError(f"The database '{mongo.database}' has no collection '{mongo.collection}'. {remedy}")
    remedy = suggest(mongo.database, client.list_database_names())
    raise FlashEvalError(f"MongoDB has no database '{mongo.database}' that this user can read. {remedy}")


def _refused(error: errors.OperationFailure, variable: str, place: str) -> str:
    reason = str((error.details or {}).get("errmsg", "no reason given"))[:200]
    if error.code == _BAD_CREDENTIALS or (error.code == _ATLAS_ERROR and "auth" in reason.lower()):
        return f"MongoDB refused the credentials in {variable}. Check the user, password and authSource."
    if error.code == _UNAUTHORIZED:
        return f"MongoDB does not allow reading {place}. Put a user with the `read` role in {variable}."
    return f"MongoDB refused the query on {place}: {reason}. Check `source.filter`."

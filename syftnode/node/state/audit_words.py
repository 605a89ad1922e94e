"""The audit log's actions, as a steward reads them."""

from typing import Any

_WORDS = {
    "abandon job": "Noted that a job's requester had left",
    "add dataset": "Added a dataset",
    "add peer": "Added a peer",
    "allow within budget": "Allowed a request within the privacy budget",
    "allow within study": "Allowed an analysis within its study",
    "amend study": "Amended a study",
    "approve request": "Approved a request",
    "begin evaluation": "Began an evaluation",
    "begin round": "Began a round",
    "close job": "Closed a job",
    "collect again": "Downloaded a result again",
    "collect result": "Downloaded a result",
    "confirm dataset": "Confirmed a restored dataset's rules",
    "count each row as a person": "Said that each row is a different person",
    "deny request": "Denied a request",
    "download mock": "Downloaded a dataset's mock",
    "download public data": "Downloaded public data",
    "expire study": "Ended a study after its last day",
    "fail job": "Noted that a job had failed",
    "fail round": "Noted that a round had failed",
    "file request": "Filed a request",
    "finish job": "Finished a job",
    "hold release": "Held a release for a steward",
    "invite": "Invited somebody",
    "join hub": "Joined the hub",
    "mark stale": "Closed a request whose dataset had changed or gone",
    "narrow study": "Narrowed a study",
    "open link": "Opened a connection to a peer",
    "open public dataset": "Opened a public dataset",
    "open published object": "Opened an object that another user published",
    "pause study": "Paused a study",
    "add warning": "Added a warning to a request",
    "preview request": "Previewed a request's result",
    "publish": "Published an object",
    "refer to owner": "Referred a request to a steward",
    "release round": "Received an answer",
    "remove dataset": "Removed a dataset",
    "remove peer": "Removed a peer",
    "repeat round": "Asked for the last round again",
    "replace link": "Replaced a link",
    "restore": "Restored the node from a back-up",
    "revoke": "Revoked a link",
    "seal record": "Sealed the earlier releases, in an upgrade",
    "send to peer": "Sent an object to a peer",
    "set policy": "Set a dataset's budget, rules and users",
    "spend budget": "Spent some of a privacy budget",
    "start budget afresh": "Started a privacy budget afresh",
    "take up job": "Took up a job again",
    "unpublish": "Took down published objects",
    "update dataset": "Updated a dataset",
    "withdraw request": "Withdrew a request",
}


def in_words(entry: dict[str, Any]) -> str:
    action = entry["action"]
    if action == "deny request" and entry["details"].get("status") == "stopped":
        return "Stopped a request that had been allowed"
    return _WORDS.get(action, action.capitalize())

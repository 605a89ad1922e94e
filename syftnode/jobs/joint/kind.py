"""One member's part in a joint program, as the node sees it."""

from collections.abc import Mapping

from syftnode.jobs.kind import Group, Kind, Output, Review, Sections, Terms, describe_outputs
from syftnode.jobs.wording import counted, role
from syftnode.privacy.rules import RULES


class JointFacts(Group):
    contributors: list[int]  # the members that put in private data
    hidden_inputs: int
    checks: int
    opens: list[Output]


class JointReview(Review, kw_only=True):
    joint: JointFacts

    def terms(self) -> Terms:
        way_out = "a joint program does not provide that, so train with sy.fit"
        return Terms(unmet=dict.fromkeys(RULES, way_out), group=self.joint)

    def releases(self) -> list[str]:
        return []  # "Opens" says what all the members release together.

    def sections(self, peers: Mapping[str, str], rounds_used: int) -> Sections:
        joint = self.joint
        members = []
        for seat, key in enumerate(joint.members):
            who = (
                "this node" if seat == joint.seat else f"your peer {peers[key]}" if key in peers else "NO LONGER A PEER"
            )
            gives = ", which puts in private data" if seat in joint.contributors else ""
            members.append(f"{role(seat, joint.holders)}: {who} (key {key[:16]}...){gives}")
        about = [
            f"program {joint.hash}",
            "It runs on secret shares, and only once every owner below has approved this same program.",
            "This node holds shares, and releases its share of the result."
            if joint.seat < joint.holders
            else "This node deals random masks. It holds no share and releases nothing.",
        ]
        if joint.hidden_inputs:
            about.append(f"The requester puts in {counted(joint.hidden_inputs, 'tensor')} that no owner can see.")
        if joint.checks:
            checks = counted(joint.checks, "secret range check")
            about.append(f"It has {checks}. The parties learn which is the first to fail, if any does.")
        if self.datasets:
            members.append("All the parties together, or the dealer with any one party, could read what is shared.")
        size = sum(each.bytes or 0 for each in joint.opens)
        opens = describe_outputs(joint.opens, size, "in all, to the requester alone")
        return {"Joint": about, "Members": members, "Opens": opens}


JOINT = Kind(
    "joint",
    JointReview,
    "syftnode.jobs.joint.tasks",
    label="shared",
    result="this node's share of the result",
    no_preview="a joint program's result depends on other owners' data",
)

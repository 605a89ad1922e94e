"""One member's part in a joint program, as the node sees it."""

from collections.abc import Mapping

from syftnode.jobs.kind import Group, Kind, Output, Review, Sections, Terms, describe_outputs, outputs_in_words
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

    def sections(self, peers: Mapping[str, str], rounds_used: int) -> Sections:
        joint = self.joint
        members = []
        for seat, key in enumerate(joint.members):
            who = (
                "this node" if seat == joint.seat else f"your peer {peers[key]}" if key in peers else "NO LONGER A PEER"
            )
            gives = ", which puts in private data" if seat in joint.contributors else ""
            members.append(f"{role(seat, joint.holders)}: {who} (key {key[:16]}...){gives}")
        about = ["Several nodes compute it together, and only once every owner below has approved this same program."]
        if joint.hidden_inputs:
            about.append(
                f"The requester puts in {counted(joint.hidden_inputs, 'set')} of numbers that no owner can see."
            )
        own = (
            "This node holds shares, and releases its share of that result."
            if joint.seat < joint.holders
            else "This node is the dealer, which hands out random masks. It holds no share and releases nothing."
        )
        opens = [Output(each.name, "numbers", each.shape) for each in joint.opens]  # Fractions are int64 too.
        return {
            "Joint": about,
            "Members": members,
            "People": [] if self.datasets else ["None of this node's data goes in."],
            "Leaves": [*outputs_in_words(opens), "The requester alone can read the result.", own],
        }

    def protection(self, peers: Mapping[str, str]) -> list[str]:
        if not self.datasets:
            return []
        return [
            "Secret sharing: each value that goes in is split into random shares, one for each party, and a share "
            "alone tells nothing. All the parties together, or the dealer with any one party, could read what "
            "is shared.",
            "That hides the rows from the other nodes, and not what the result tells. No noise is added.",
            "The node cannot measure how many people a joint result depends on, since it never sees the other owners' "
            "data. So it will not be held for a second look, and your approval is the only check.",
        ]

    def details(self) -> Sections:
        joint = self.joint
        checks = (
            f"{counted(joint.checks, 'secret range check')}. The parties learn which is the first to fail, if any does."
        )
        size = sum(each.bytes or 0 for each in joint.opens)
        return {
            "Hash": [f"program {joint.hash}"],
            "Checks": [checks] * bool(joint.checks),
            "Opens": describe_outputs(joint.opens, size, "in all, to the requester alone"),
        }


JOINT = Kind(
    "joint",
    JointReview,
    "syftnode.jobs.joint.tasks",
    label="shared",
    result="this node's share of the result",
    no_preview="a joint program's result depends on other owners' data",
)

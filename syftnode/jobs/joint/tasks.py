"""What a job process does with its node's part in a joint program."""

import contextlib

import torch

from syftnode.jobs.context import Context
from syftnode.jobs.joint.kind import JointReview
from syftnode.jobs.joint.member import Member
from syftnode.jobs.joint.review import JointCheck
from syftnode.jobs.program.tasks import compute
from syftnode.protocol.errors import SyftError
from syftnode.worker.recording.joint_program import JointProgram


def _check(program: JointProgram, context: Context) -> JointCheck:
    return JointCheck(program, context.datasets, context.keys.public.hex())


def review(context: Context) -> JointReview:
    return _check(JointProgram.read(context.program), context).review()


def listing(context: Context) -> list[str]:
    return _check(JointProgram.read(context.program), context).lines


def run(context: Context) -> list[bytes]:
    program = JointProgram.read(context.program)
    checked = _check(program, context)
    terms, seat, numbers = checked.terms, checked.seat, checked.own_inputs
    del checked
    own: list[torch.Tensor] | SyftError = []
    if program.own:
        try:
            by_id = dict(zip(program.own.outputs, compute(program.own, context), strict=True))
            own = [by_id[number] for number in numbers]
        except SyftError as error:
            own = error
    with contextlib.closing(Member(program, terms, seat, context.peers)) as member:
        return [share.tobytes() for share in member.run(own)]

"""Runs each argument as a bash command on this home's fleet, and prints their output in order."""

import os
import secrets
import sys
from collections.abc import Iterator
from pathlib import Path

import grpc
from cluster.v1 import blobs_pb2, blobs_pb2_grpc, jobs_pb2, jobs_pb2_grpc, task_pb2

MESSAGE_BYTES = 16 << 20


def connect() -> grpc.Channel:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    identity = Path(os.environ.get("CLUSTER_HOME") or Path(state, "cluster")) / "identity"
    key_and_certificate = (identity / "identity.pem").read_bytes()
    credentials = grpc.ssl_channel_credentials(
        root_certificates=(identity / "authority.pem").read_bytes(),
        private_key=key_and_certificate,
        certificate_chain=key_and_certificate,
    )
    options = [
        ("grpc.ssl_target_name_override", "coordinator.cluster.invalid"),
        ("grpc.max_receive_message_length", MESSAGE_BYTES),
        ("grpc.enable_http_proxy", 0),
    ]
    address = (identity / "address").read_text(encoding="utf-8-sig").strip()
    return grpc.secure_channel(address, credentials, options)


def read(channel: grpc.Channel, job: int, task: int, content: task_pb2.Content) -> Iterator[bytes]:
    """Small output comes with its task, and larger output is a blob."""
    yield content.inline
    if content.hash:
        owner = task_pb2.AttemptId(job=job, task=task)
        request = blobs_pb2.DownloadRequest(owner=owner, hash=content.hash)
        for piece in blobs_pb2_grpc.BlobsStub(channel).Download(request):
            yield piece.data


def run(channel: grpc.Channel, commands: list[str]) -> bool:
    jobs = jobs_pb2_grpc.JobsStub(channel)
    items = [task_pb2.Item(values=[os.fsencode(command)]) for command in commands]
    job = jobs.Submit(jobs_pb2.SubmitRequest(key=secrets.randbits(64), items=items))
    print(f"submitted job {job.id}", file=sys.stderr)

    for update in jobs.Watch(jobs_pb2.WatchRequest(job=job.key, in_task_order=True)):
        job = update.job
        for task in update.tasks:
            sys.stdout.buffer.writelines(read(channel, job.key, task.number, task.result.stdout))
            sys.stderr.buffer.writelines(read(channel, job.key, task.number, task.result.stderr))
            sys.stdout.flush()
            if task.state != jobs_pb2.TASK_STATE_SUCCEEDED:
                print(f"task {task.number}: {jobs_pb2.TaskState.Name(task.state)}", file=sys.stderr)
    return job.state == jobs_pb2.JOB_STATE_SUCCEEDED


def main() -> int:
    try:
        with connect() as channel:
            return 0 if run(channel, sys.argv[1:]) else 1
    except FileNotFoundError as error:
        print(f"error: {error.filename} is missing: run `cluster join TOKEN`", file=sys.stderr)
        return 2
    except grpc.RpcError as error:
        print(f"error: {error.details()}", file=sys.stderr)
        return 3


if __name__ == "__main__":
    sys.exit(main())

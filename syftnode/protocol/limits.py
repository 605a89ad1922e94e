"""The protocol's version and its stated limits, each with the reason for its value."""

VERSION = 1

KIB = 2**10
MIB = 2**20
GIB = 2**30

# One frame, after decompression. Tensor data travels in chunks, so this bounds only the structure around it: it holds
# about 200,000 operations, or a list of a million numbers.
FRAME_BYTES = 16 * MIB

# Tensor data in one chunk. Much smaller frames cost more in system calls, and larger ones fall out of the CPU's cache.
CHUNK_BYTES = 512 * KIB

# Data that one message carries in its own frame. The rest goes ahead of it in chunks.
INLINE_BYTES = 256 * KIB

# Bytes that a client may have sent but the worker not yet processed. It fills a 1 Gbit/s link at 60 ms.
WINDOW_BYTES = 8 * MIB

# What the node process holds for all of one user's connections together: 32 of them with their windows full.
BUFFERED_BYTES = 256 * MIB

# Of that, answers that are kept until the client acknowledges them. Past it, each connection gets a frame at a time.
REPLAY_BYTES = 64 * MIB

# Frames that the node takes from one user before it turns to the others. They cost it about a millisecond.
FRAMES_PER_TURN = 64

# Frames that the node process reads itself, a greeting and a Cancel, are tiny. All others go to the worker unread.
GREETING_BYTES = 1 * KIB
CANCEL_BYTES = 48

# Values inside values. A state dict is 2 deep and an optimizer's 4; Python's own recursion limit is far above this.
NESTING = 64

# A tensor's dimensions, as in numpy, and an id's characters, which leave room for a UUID with a prefix.
DIMENSIONS = 64
ID_CHARACTERS = 128

# Ids that one user holds at once. A pointer to each row of ImageNet would be 1.3 million, and a large model has 2,000.
OBJECTS = 2_000_000

# Each connection that does work costs a thread and two sockets. A user with a notebook per colleague needs dozens.
CONNECTIONS_PER_USER = 512
CONNECTIONS = 4096

# For the WebSocket handshake, and again for the greeting.
HANDSHAKE_SECONDS = 10.0

# A client redials a node that has been silent for the first, pings notwithstanding. A call waits for a link that is
# down for the second, which is also the default lease: it outlasts a VPN that is away for ten minutes.
SILENCE_SECONDS = 30.0
PATIENCE_SECONDS = 900.0

# After a Cancel, queued work has this long to finish by itself, which loses nothing. Then it is skipped, and a kernel
# that is still running after the second period is stopped by ending the worker.
CANCEL_FINISH_SECONDS = 1.0
CANCEL_KERNEL_SECONDS = 2.0

# Operations in one request. A small network's training step is 40 to 400 of them, so this is thousands of steps.
REQUEST_OPERATIONS = 2_000_000

# Tensors in one request's result. The largest models' state dicts have a few thousand.
REQUEST_OUTPUTS = 20_000

# For each user: requests that await an answer, the characters of a reason, and objects that are published.
PENDING_REQUESTS = 100
REASON_CHARACTERS = 4000
PUBLISHED_OBJECTS = 1000

# Of an analysis or a study. Statistical offices ask for 3 to 100.
LARGEST_MIN_CELL = 10_000

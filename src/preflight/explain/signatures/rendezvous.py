"""Failures of torch's store, torchrun's rendezvous and Ray's head node."""

from preflight.causes import rendezvous
from preflight.explain.signatures.signature import certain, error, fatal, harmless, likely, possible
from preflight.explain.signatures.topics import Topic

_ENDPOINT = r"\((?P<master>[^\s,]{1,253}) ?, ?(?:(?P<port>\d{1,5})|[^\s)]{1,20})\)"  # people blank out ports

SIGNATURES = (
    # torchrun's c10d backend and its workers log this and go on as clients.
    error(
        "master port taken",
        r"name: EADDRINUSE",
        r"server socket has failed to (?:bind to|listen on) \S{1,80} \(errno: (?:98|48|10048)\b",
        r"RuntimeError: Address already in use",
        r"system_error: Address already in use",
        r"what\(\):  Address already in use",
        r"but another process is utilizing it",
        means=certain(rendezvous.PORT_TAKEN),
    ),
    error(
        "master port forbidden",
        r"name: EACCES",
        r"server socket has failed to bind to \S{1,80} \(errno: 13\b",
        means=certain(rendezvous.PORT_TAKEN),
    ),
    error(
        "master cannot listen",
        r"failed to listen on any local network address(?![^\n]{0,400}(?:name: E|errno: ))",
        means=likely(rendezvous.PORT_TAKEN),
    ),
    error(
        "stranger on the master port",
        r"Ping failed, invalid value returned from server",
        means=likely(rendezvous.STRANGER_ON_PORT),
    ),
    error(
        "master name unknown",
        rf"network addresses of {_ENDPOINT} cannot be retrieved \(gai error: (?!-9 )",
        topic=Topic.STORE_LOOKUP,
    ),
    fatal("master name unknown to torch 1", r"ValueError: host not found: ", topic=Topic.STORE_LOOKUP),
    error(
        "store not reached",
        rf"while trying to connect to {_ENDPOINT}",
        r"s while trying to connect to (?P<master>[\w.-]{1,253}):(?P<port>\d{1,5})",
        rf"failed to connect to any network address of {_ENDPOINT}",
        r"failed to connect/validate to host (?P<master>[^\s,]{1,253}):(?P<port>\d{1,5}) - timed out",
        r"client socket has timed out after \d{1,12}m?s while trying to connect to "
        r"(?![\w.-]{1,253}:\d|\([^\s,]{1,253} ?,)",
        r"RuntimeError: connect\(\) timed out",
        r"RuntimeError: (?P<error>Connection (?:refused|timed out)|No route to host|Network is unreachable)",
        topic=Topic.STORE_CONNECT,
    ),
    error(
        "store connection retried",
        # For an address without a name, torch 2.13 prints a bare IP address and port that are garbage.
        r"client socket has failed to connect to "
        r"(?:\[(?:::ffff:)?(?P<master>[\w.-]{1,253})\]:(?P<port>\d{1,5})|\S{1,300}) "
        r"\((?:errno|system error): (?!97 |99 |10049 )\d{1,5} - (?P<error>[A-Za-z ]{1,40})",
        r"failed to connect/validate to host (?P<master>[^\s,]{1,253}):(?P<port>\d{1,5}) - retrying",
        topic=Topic.STORE_CONNECT,
    ),
    error("lookup error", r"socket\.gaierror: ", topic=Topic.LOOKUP_ERROR),
    fatal("c10d store not reached", r"connection to the C10d store has failed", topic=Topic.C10D_STORE),
    error("missed heartbeat", r"failed to send a keep-alive heartbeat", topic=Topic.MISSED_HEARTBEAT),
    fatal(
        "nodes did not join",
        r"waiting for clients\. \d{1,7}/\d{1,7} clients joined",
        r"RendezvousTimeoutError(?<!raise RendezvousTimeoutError)(?<!type RendezvousTimeoutError)(?!['\"`,)])",
        r"Timed out initializing process group in store based barrier",
        r"Timed out waiting for \d{0,7} ?workers",
        r"keys: \S{0,80}torchelastic/(?:role_info|assigned_ranks)",
        r", in _assign_worker_ranks",
        means=possible(rendezvous.RANKS_NEVER_ARRIVED, secondary=True),
    ),
    fatal(
        "init file",
        r"Error: flock: ",
        r"Timeout waiting for key: ",
        r"Error: Wait timeout",
        r"FileStore\.cpp:\d{1,4}",
        r"connection to the FileStore has failed",
        means=likely(rendezvous.FILE_NOT_MET, secondary=True),
    ),
    fatal(
        "peer lost",
        r"Connection closed by peer",
        r"Error: (?:\[[^\n\]]{1,200}\] (?:Read error \S{1,60} )?)?(?:Connection reset by peer|Broken pipe)",
        r"Error: Failed to (?:recv|send), ",
        r"Error: Socket Timeout",
        r"store->get\('[^\n']{0,200}'\) got error",
        r"wait timeout after \d",
        r"RendezvousClosedError(?!['\"`,)])",
        topic=Topic.PEER_GONE,
    ),
    error(
        "store lost",
        r"Did the remote server shutdown or crash",
        r"waitForInput: ",
        r"recvValue(?:WithTimeout)? failed on Socket",
        r"sendBytes failed on Socket",
        r"Failed to check the \"should dump\" flag",
        r"has failed to shutdown the rendezvous",
        topic=Topic.PEER_GONE,
    ),
    harmless(
        "c10d carries on",
        r"hostname of the client socket cannot be retrieved",
        r"errno: 97 ",
        r"is enabled so ignoring the error",
    ),
    error(
        "port taken",
        r"\[Errno (?:98|48)\] (?:Address already in use|error while attempting to bind)",
        r"is trying to use a port number \d{1,5} that is used",
        r"is used by a process already",
        r"_port at \d{1,5} is not available",
        r"Could not bind port \d",
        r"Ray is already running at",
        r"Failed to start the grpc server",
        topic=Topic.PORT_TAKEN,
    ),
    error(
        "Ray's head not reached",
        r"Failed to connect to (?:the )?GCS",
        r"Unable to connect to GCS",
        r"Unable to reach GCS",
        r"GCS has been unavailable for",
        r"Timed out while waiting for GCS",
        r"Could not find any running Ray instance",
        r"Could not connect to Ray cluster at",
        r"Failed to connect to Ray cluster at",
        r"Unable to connect to Redis",
        r"Failed to connect to (?:the redis server|Redis)",
        r"Could not establish connection to [Rr]edis",
        means=likely(rendezvous.RAY_HEAD_UNREACHABLE, secondary=True),
    ),
)

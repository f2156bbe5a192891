"""Live lists over HTTP.

`supervisor` opens the bundle and keeps the other processes running. One process, `front`, speaks HTTP and holds no
bundle. It passes each request to whichever `worker` is free, and to another if that one dies. So neither a new bundle
nor a killed worker costs a request, or a client's connection.
"""

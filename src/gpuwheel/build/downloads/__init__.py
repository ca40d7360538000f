"""Fetch a project's pinned downloads before its build, and offer them to it.

A build finds a download in any of three ways. It asks for the URL, which a proxy on the loopback
interface then answers. It is CMake's FetchContent, which is pointed at the unpacked archive. Or the
file has been put into the project's copy. Start with `offering.with_downloads`.
"""

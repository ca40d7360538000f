"""Ebuilds for Gentoo. Start at `distro`, which writes one and has `portage` build it."""

"""Infers layouts on a mesh, and writes the program of each device."""

"""Kinetic modelling: arrays in, arrays out. Time is in minutes since injection."""

"""File formats: conversion between one file's bytes and plain values, independent of data sets."""

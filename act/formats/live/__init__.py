"""Live video from network streams and camera devices."""

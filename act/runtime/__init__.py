"""The process and the machine: devices, distributed training, threads and the file system."""

"""The machine and the process: devices, optional libraries, threads, processes and logs."""

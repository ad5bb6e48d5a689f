"""A stand-in for NVML, with one idle GPU, which answers only the queries that the checks need."""


def nvmlInit():
    pass


def nvmlDeviceGetCount():
    return 1


def nvmlDeviceGetUUID(handle):
    return "GPU-1"


def nvmlDeviceGetComputeRunningProcesses(handle):
    return []


nvmlShutdown = nvmlInit
nvmlDeviceGetHandleByIndex = nvmlDeviceGetHandleByPciBusId = nvmlDeviceGetHandleByUUID = str

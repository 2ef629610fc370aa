def frames_in_front(a, b, c):
    return 0

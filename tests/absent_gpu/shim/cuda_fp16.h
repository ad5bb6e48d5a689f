using __half = _Float16;

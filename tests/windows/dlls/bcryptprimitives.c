/* Extensions written in Rust, such as safetensors, need this part of Windows 10, which Wine 8 lacks. */

unsigned char SystemFunction036(void *bytes, unsigned size);

int ProcessPrng(void *bytes, unsigned long long size) {
    return SystemFunction036(bytes, size);
}

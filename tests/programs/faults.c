/* Preloaded into a server, to bring on one fault while the file FAULT_SWITCH exists.
 *
 * FAULT_THREAD names the thread that meets it, and FAULT is one of:
 *   stall   its flushes hang until the file is removed
 *   die     the process is killed just before the thread's FAULT_STEP-th change to the disk
 *   fail    that change fails for want of space
 *   panic   its looks at the clock fail, which Rust takes for a bug
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int is_due(const char *fault) {
    char thread[16];
    return !strcmp(getenv("FAULT"), fault) && !prctl(PR_GET_NAME, thread) &&
           !strcmp(getenv("FAULT_THREAD"), thread) && !access(getenv("FAULT_SWITCH"), F_OK);
}

static int is_refused(void) {
    static int steps;
    if (!(is_due("die") || is_due("fail")) || ++steps != atoi(getenv("FAULT_STEP")))
        return 0;
    if (is_due("die"))
        raise(SIGKILL);
    errno = ENOSPC;
    return 1;
}

static int flush(long call, int fd) {
    while (is_due("stall"))
        usleep(10000);
    return is_refused() ? -1 : syscall(call, fd);
}

int fsync(int fd) { return flush(SYS_fsync, fd); }

int fdatasync(int fd) { return flush(SYS_fdatasync, fd); }

int ftruncate64(int fd, off64_t length) {
    return is_refused() ? -1 : syscall(SYS_ftruncate, fd, length);
}

int rename(const char *from, const char *to) {
    return is_refused() ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int unlink(const char *path) { return is_refused() ? -1 : unlinkat(AT_FDCWD, path, 0); }

/* A second panic would end the process whatever the server does about the first. */
static int has_panicked;

/* Rust words the error for its panic. The allocator, which also reads the clock, ignores it. */
int __xpg_strerror_r(int error, char *text, size_t length) {
    if (error == ENOTRECOVERABLE)
        has_panicked = 1;
    snprintf(text, length, "%s", strerror(error));
    return 0;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (has_panicked || !is_due("panic"))
        return result;
    errno = ENOTRECOVERABLE;
    return -1;
}

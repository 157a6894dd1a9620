// Runs a command whose clock_gettime system calls all give the same time.
#define _GNU_SOURCE
#include <err.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

static void answer_for_ever(int listener) {
    struct timespec time = {.tv_sec = 1000000000};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
        struct iovec from = {&time, sizeof time}, to = {(void *)call.data.args[1], sizeof time};
        if (process_vm_writev(call.pid, &from, 1, &to, 1, 0) < 0) warn("process_vm_writev");
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &(struct seccomp_notif_resp){.id = call.id});
    }
}

int main(int argc, char **argv) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (argc < 2) errx(2, "usage: stop_clock COMMAND...");
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
    if (listener < 0) err(1, "seccomp");
    pid_t answerer = fork();
    if (answerer < 0) err(1, "fork");
    if (answerer == 0) answer_for_ever(listener);
    prctl(PR_SET_PTRACER, answerer);
    execvp(argv[1], argv + 1);
    err(1, "%s", argv[1]);
}

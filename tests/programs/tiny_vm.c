/* Runs a KVM guest that spins, for as many seconds of CPU time as the argument says. */
#include <fcntl.h>
#include <linux/kvm.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/time.h>

#define MEMORY 0x10000

static void interrupt(int signal_number)
{
    (void)signal_number;
}

int main(int argc, char **argv)
{
    unsigned char *memory =
        mmap(NULL, MEMORY, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    memcpy(memory + 0xfff0, (unsigned char[]){0xeb, 0xfe},
           2); /* where an x86 starts: a jump to itself */
    const struct kvm_userspace_memory_region region = {.guest_phys_addr = 0xffff0000,
                                                       .memory_size = MEMORY,
                                                       .userspace_addr = (unsigned long)memory};
    const int machine = ioctl(open("/dev/kvm", O_RDWR), KVM_CREATE_VM, 0);
    const int cpu = ioctl(machine, KVM_CREATE_VCPU, 0);
    if (cpu < 0 || ioctl(machine, KVM_SET_USER_MEMORY_REGION, &region) < 0)
        return perror("cannot make a guest"), 1;
    signal(SIGPROF, interrupt);
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = atoi(argv[argc - 1])}, NULL);
    return ioctl(cpu, KVM_RUN, 0) < 0 ? 0 : 1;
}

"""The changes that the build makes to Linux's source. One that does not fit a version's source is left out whole.

Each system call and page fault in the guest is a round trip through ptrace, and those are most of a run's wall time.
"""

from pathlib import Path
from typing import NamedTuple

# The virtual time that the guest charges, so that a polling loop ends. Linux's own figures are 256 and 1,000.
CLOCK_READ_NS = 1
FAILED_CALL_NS = 4


class Edit(NamedTuple):
    file: str
    stock: str
    patched: str


Patch = tuple[Edit, ...]
_USER_LOOP = "arch/um/os-Linux/skas/process.c"
_STOPPED = "\t\tUPT_SYSCALL_NR(regs) = -1;"  # where that loop has read a stopped thread's registers
_VDSO = "arch/x86/um/vdso/um_vdso.c"
_VDSO_MAPPING = "arch/x86/um/vdso/vma.c"


def _before(file: str, stock: str, added: str) -> Edit:
    return Edit(file, stock, f"{added}\n{stock}")


# All ranks share one clock, so each waits for the others' calls.
_SHORT_CLOCK_READS: Patch = (
    Edit("arch/um/kernel/time.c", "update_time_rel(TIMER_MULTIPLIER)", f"update_time_rel({CLOCK_READ_NS})"),
)
_SHORT_FAILED_CALLS: Patch = (Edit("arch/um/kernel/skas/syscall.c", "um_udelay(1);", f"um_ndelay({FAILED_CALL_NS});"),)

# Virtual time stands still while a process runs, so it can read the clock from a page that is written before it
# resumes. The reads are counted there, and charged when it next stops. A loop that only reads is soon made to stop.
_CLOCK_PAGE = "struct clock_page { long reads_left; struct { long s, ns; } clocks[2]; };"
_CLOCK_WITHOUT_A_CALL: Patch = (
    Edit(
        _VDSO,
        "int __vdso_clock_gettime(clockid_t clock, struct __kernel_old_timespec *ts)\n{\n\tlong ret;\n",
        _CLOCK_PAGE
        + """
int __vdso_clock_gettime(clockid_t clock, struct __kernel_old_timespec *ts)
{
    volatile struct clock_page *page;
    long ret;

    asm("lea 0(%%rip), %0" : "=r" (ret));
    page = (void *)((ret & -4096L) - 4096);
    if ((clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC) && page->reads_left > 0) {
        page->reads_left--;
        ts->tv_sec = page->clocks[clock].s;
        ts->tv_nsec = page->clocks[clock].ns;
        return 0;
    }
""",
    ),
    _before(
        _VDSO_MAPPING,
        "static int __init init_vdso(void)",
        f"""#include <linux/time-internal.h>
#include <linux/timekeeping.h>
#define READS_BETWEEN_STOPS 64
{_CLOCK_PAGE}
static struct clock_page *clock_page;
void publish_clock(void);
void charge_clock_reads(void);

void publish_clock(void)
{{
    unsigned long flags;

    if (time_travel_mode != TT_MODE_INFCPU)
        return;
    local_irq_save(flags);  /* so that these reads are not charged */
    ktime_get_real_ts64((struct timespec64 *)&clock_page->clocks[CLOCK_REALTIME]);
    ktime_get_ts64((struct timespec64 *)&clock_page->clocks[CLOCK_MONOTONIC]);
    clock_page->reads_left = READS_BETWEEN_STOPS;
    local_irq_restore(flags);
}}

void charge_clock_reads(void)
{{
    long reads = READS_BETWEEN_STOPS - clock_page->reads_left;

    if (time_travel_mode == TT_MODE_INFCPU && reads > 0)
        time_travel_ndelay(reads * {CLOCK_READ_NS});
}}

static int map_clock_page(struct mm_struct *mm)
{{
    static struct vm_special_mapping mapping = {{ .name = "[clock]" }};
    unsigned long address = um_vdso_addr - PAGE_SIZE;
    unsigned long flags = VM_READ | VM_WRITE | VM_SHARED | VM_MAYREAD | VM_MAYWRITE | VM_MAYSHARE;
    struct vm_area_struct *vma = _install_special_mapping(mm, address, PAGE_SIZE, flags, &mapping);

    if (IS_ERR(vma))
        return PTR_ERR(vma);
    return remap_pfn_range(vma, address, page_to_pfn(virt_to_page(clock_page)), PAGE_SIZE, vma->vm_page_prot);
}}
""",
    ),
    _before(
        _VDSO_MAPPING, "\tum_vdso_addr = task_size - PAGE_SIZE;", "clock_page = (void *)get_zeroed_page(GFP_KERNEL);"
    ),
    _before(
        _VDSO_MAPPING,
        "\tvdso_mapping.pages = vdsop;",
        "if (map_clock_page(mm)) { mmap_write_unlock(mm); return -ENOMEM; }",
    ),
    _before(
        _USER_LOOP, "void userspace(struct uml_pt_regs", "void publish_clock(void);\nvoid charge_clock_reads(void);"
    ),
    _before(_USER_LOOP, "\t\tif (singlestepping())", "publish_clock();"),
    _before(_USER_LOOP, _STOPPED, "charge_clock_reads();"),
)

# Restoring a thread's vector registers is the dearest step of resuming it. They are still in place if nothing else has
# run since it stopped, unless it is returning from a signal handler.
_REGISTERS_LEFT_IN_PLACE: Patch = (
    Edit(
        _USER_LOOP,
        "void wait_stub_done(int pid)\n{",
        "static struct uml_pt_regs *in_place;\nvoid wait_stub_done(int pid)\n{\nin_place = NULL;",
    ),
    Edit(
        _USER_LOOP, "if (put_fp_registers(pid, regs->fp))", "if (regs != in_place && put_fp_registers(pid, regs->fp))"
    ),
    _before(_USER_LOOP, _STOPPED, "in_place = PT_SYSCALL_NR(regs->gp) == __NR_rt_sigreturn ? NULL : regs;"),
)

PATCHES = _SHORT_CLOCK_READS, _SHORT_FAILED_CALLS, _REGISTERS_LEFT_IN_PLACE, _CLOCK_WITHOUT_A_CALL


def _fits(edit: Edit, path: Path) -> bool:
    return path.exists() and edit.stock in path.read_text()


def apply_patches(tree: Path) -> None:
    for patch in PATCHES:
        if all(_fits(edit, tree / edit.file) for edit in patch):
            for edit in patch:
                path = tree / edit.file
                path.write_text(path.read_text().replace(edit.stock, edit.patched))

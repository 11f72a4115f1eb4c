/* Joins a loaded libnccl to the stand-in, in memory only. This needs x86-64 and the symbol table that the wheels have.
 *
 * - Each function of the CUDA runtime that is linked into libnccl jumps to the stand-in's function of that name.
 * - Where the stand-in has in_nccl_NAME, libnccl calls it in place of the C library's NAME.
 * - Where the stand-in has around_NAME, a program that looks up libnccl's NAME from now on gets that.
 */
#define _GNU_SOURCE
#include <ctype.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096 };

void *real_nccl;

static void *ours(const char *prefix, const char *name) {
    char whole[256];
    snprintf(whole, sizeof whole, "%s%s", prefix, name);
    return dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), whole);
}

static void overwrite(char *to, const void *from, size_t size) {
    size_t into_page = (size_t)to % PAGE;
    mprotect(to - into_page, into_page + size, PROT_READ | PROT_WRITE | PROT_EXEC);
    memcpy(to, from, size);
}

static void lacks(const char *name) { dprintf(2, "standin_gpu.c lacks %s\n", name), _exit(1); }

static void divert(char *function, size_t size, const char *name) {
    void *target = ours("", name);
    struct __attribute__((packed)) { short mov_rdi; const char *name; short mov_rax; void *target; short jmp_rax; } code =
        {0xbf48, name, 0xb848, target ?: lacks, 0xe0ff};
    size_t skipped = target ? sizeof code.mov_rdi + sizeof code.name : 0;
    if (size >= sizeof code - skipped) overwrite(function, (char *)&code + skipped, sizeof code - skipped);
}

void attach_to_nccl(void) {
    struct link_map *map;
    if (real_nccl || !(real_nccl = dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD))) return;
    dlinfo(real_nccl, RTLD_DI_LINKMAP, &map);
    int fd = open(map->l_name, O_RDONLY);
    char *base = (char *)map->l_addr, *file = mmap(NULL, lseek(fd, 0, SEEK_END), PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    Elf64_Ehdr *header = (void *)file;
    Elf64_Shdr *sections = (void *)(file + header->e_shoff);
    for (Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
        Elf64_Shdr *table = section->sh_type == SHT_RELA ? sections + section->sh_link : section;
        if (table->sh_type != SHT_SYMTAB && table->sh_type != SHT_DYNSYM) continue;
        Elf64_Sym *symbols = (void *)(file + table->sh_offset);
        Elf64_Rela *imports = (void *)(file + section->sh_offset);
        char *names = file + sections[table->sh_link].sh_offset;
        for (size_t at = 0; at < section->sh_size / section->sh_entsize; at++) {
            Elf64_Sym *symbol = symbols + (section == table ? at : ELF64_R_SYM(imports[at].r_info));
            char *name = names + symbol->st_name, *other;
            if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC) continue;
            if (section->sh_type == SHT_SYMTAB && !strncmp(name, "cuda", 4) && isupper(name[4]) && !strchr(name, '.'))
                divert(base + symbol->st_value, symbol->st_size, name);
            if (section->sh_type == SHT_RELA && !symbol->st_shndx && (other = ours("in_nccl_", name)))
                overwrite(base + imports[at].r_offset, &other, sizeof other);
            if (section->sh_type == SHT_DYNSYM && (other = ours("around_", name)))
                overwrite((char *)&((Elf64_Sym *)(base + table->sh_addr))[at].st_value, &(long){other - base}, 8);
        }
    }
}

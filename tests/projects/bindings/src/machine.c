#include <stdio.h>
#include <sys/utsname.h>

int main(void) {
  struct utsname names;
  return uname(&names) || puts(names.machine) < 0;
}

/* Traffic of known sizes, for the `inspection` group to find in a report. */
#include "command.h"

TEST(known_traffic) {
    struct end *a, *b;
    open_pair(&a, &b);
    move_known_traffic(a, b);
}

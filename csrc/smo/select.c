/* Partial sorting by quickselect (Hoare, 1961). */
#include "state.h"

double fm_smo_select_top(candidate *list, size_t count, size_t keep) {
    assert(0 < keep && keep <= count);
    ptrdiff_t low = 0, high = (ptrdiff_t)count - 1, wanted = (ptrdiff_t)keep - 1;
    while (low < high) {
        double pivot = list[wanted].priority;
        ptrdiff_t i = low, j = high;
        while (i <= j) {
            while (list[i].priority > pivot) i++;
            while (list[j].priority < pivot) j--;
            if (i > j) break;
            candidate swapped = list[i];
            list[i++] = list[j];
            list[j--] = swapped;
        }
        if (j < wanted) low = i;
        if (wanted < i) high = j;
    }
    return list[wanted].priority;
}

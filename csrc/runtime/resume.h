/* Lets a solver's step be written as straight-line code that pauses and later goes on from the
 * same place. Local variables do not survive a pause, and a line may hold only one. */
#ifndef FM_RESUME_H
#define FM_RESUME_H

#define FM_RESUME(place)                                                                           \
    switch (place)                                                                                 \
    case 0:

#define FM_PAUSE(place)                                                                            \
    do {                                                                                           \
        (place) = __LINE__;                                                                        \
        return FM_RUNNING;                                                                         \
    case __LINE__:;                                                                                \
    } while (0)

/* Repeats a bounded piece of work, pausing in between, until it returns true. */
#define FM_UNTIL(place, is_done)                                                                   \
    while (!(is_done)) FM_PAUSE(place)

#endif

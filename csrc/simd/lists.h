/* What a list of named cases, such as the activations, expands to. Python finds a case's number by
 * its name, so the list is the only place that has to know of it. */

#define NUMBER_OF(name, prefix) prefix##name,
#define NAME_OF(name, ...) #name,
/* Cases of a switch that call the case's own function, or one that takes its number last. */
#define CALL_NAMED(name, prefix, function_prefix, ...)                                             \
    case prefix##name: function_prefix##name(__VA_ARGS__); break;
#define CALL_WITH(name, prefix, function, ...)                                                     \
    case prefix##name: function(__VA_ARGS__, prefix##name); break;

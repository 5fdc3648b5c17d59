/* What the model has learnt. */
#ifndef DEMO_EVALUATE_H
#define DEMO_EVALUATE_H

#include "model.h"
#include "text.h"

/* In nats a byte, over every window of the text, or evenly spaced ones if it is very long. */
double evaluate_loss(model *net, text held_out);

/* Prints the first WINDOW bytes of the prompt and lets the model write on. */
void evaluate_print_sample(model *net, text prompt);

#endif

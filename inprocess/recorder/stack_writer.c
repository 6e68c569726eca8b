#include "inprocess/recorder/stack_writer.h"

void write_record(struct stack_writer* writer, __u64 head, __u64 value) {
  if (writer->result == SENT)
    writer->result = send_with_stack(head, writer->stack % STACK_IDS << 48 | value, writer->stack);
}

void write_held_frame(struct stack_writer* writer, __u64 next, unsigned end) {
  const unsigned flags = (writer->has_begun ? 0 : RECORD_FIRST) | (end ? RECORD_LAST : 0);
  write_record(writer, record_head(RECORD_FRAMES, flags, end, writer->held), next);
  writer->has_begun = true;
  writer->held = 0;
}

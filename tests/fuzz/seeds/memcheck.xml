<?xml version="1.0"?>
<valgrindoutput>
<ppid>7</ppid>
<args><argv><exe>./app</exe><arg>-v</arg></argv></args>
<error><unique>0x0</unique><kind>InvalidWrite</kind><what>Invalid write of size 4</what>
<stack><frame><ip>0x10</ip><obj>/app</obj><fn>put</fn><dir>/src</dir><file>a.c</file><line>3</line></frame>
<frame><ip>0x10</ip><obj>/app</obj><fn>main</fn></frame></stack>
<auxwhat>Address 0x40 is 8 bytes inside a block of size 1,024 free'd</auxwhat>
<stack><frame><ip>0x20</ip><obj>/vgpreload_memcheck.so</obj><fn>free</fn></frame></stack>
<auxwhat>Block was alloc'd at</auxwhat><stack><frame><ip>0x30</ip></frame></stack>
<suppression><skind>Memcheck:Addr4</skind></suppression></error>
<fatal_signal><signo>11</signo></fatal_signal>
<status><state>FINISHED</state></status>
<error><unique>0x1</unique><kind>Leak_DefinitelyLost</kind>
<xwhat><text>16 bytes in 1 blocks are definitely lost in loss record 1 of 1</text>
<leakedbytes>16</leakedbytes><leakedblocks>1</leakedblocks></xwhat><stack></stack></error>
<errorcounts><pair><count>3</count><unique>0x0</unique></pair></errorcounts>
</valgrindoutput>

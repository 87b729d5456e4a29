title: Shadow Copies Deleted
id: 8b1d47c9-2e0f-4f6a-a3c4-5d9e7f10b2c6
status: stable
description: Volume shadow copies were deleted, as ransomware does before it encrypts.
tags:
    - attack.impact
    - attack.t1490
logsource:
    category: process_creation
    product: windows
detection:
    selection:
        Image|endswith: '\vssadmin.exe'
        CommandLine|contains|all:
            - 'delete'
            - 'shadows'
    condition: selection
level: critical

<mujoco model="mailbox">
  <default>
    <default class="mailbox_brown"><geom rgba="0.52 0.31 0.14 1"/></default>
    <default class="mailbox_red"><geom rgba="0.8 0.13 0.11 1"/></default>
    <default class="mailbox_white"><geom rgba="0.93 0.92 0.88 1"/></default>
    <default class="mailbox_black"><geom rgba="0.1 0.1 0.11 1"/></default>
    <default class="mailbox_yellow"><geom rgba="0.95 0.78 0.12 1"/></default>
  </default>
  <worldbody>
    <body name="mailbox">
      <!-- Foot, post and brace -->
      <geom class="mailbox_brown" type="box" pos="-0.02 0 0.012" size="0.11 0.11 0.012"/>
      <geom class="mailbox_brown" type="box" pos="-0.04 0 0.14" size="0.028 0.028 0.125"/>
      <geom class="mailbox_brown" type="box" pos="0.03 0 0.2" size="0.085 0.013 0.013" euler="0 -42 0"/>
      <!-- Box with a rounded roof -->
      <geom class="mailbox_red" type="box" pos="0 0 0.31" size="0.18 0.1 0.055"/>
      <geom class="mailbox_red" type="cylinder" fromto="-0.175 0 0.365 0.175 0 0.365" size="0.095"/>
      <!-- Door, slot, a letter and the knob -->
      <geom class="mailbox_white" type="box" pos="0.18 0 0.315" size="0.01 0.085 0.044"/>
      <geom class="mailbox_white" type="cylinder" fromto="0.17 0 0.365 0.185 0 0.365" size="0.08"/>
      <geom class="mailbox_black" type="box" pos="0.188 0 0.375" size="0.01 0.055 0.012"/>
      <geom class="mailbox_yellow" type="box" pos="0.21 0.025 0.385" size="0.035 0.028 0.01" euler="0 -20 12"/>
      <geom class="mailbox_black" type="cylinder" fromto="0.18 -0.045 0.305 0.21 -0.045 0.305" size="0.016"/>
      <!-- Flag on the right -->
      <geom class="mailbox_black" type="box" pos="0.08 -0.11 0.405" size="0.011 0.011 0.095"/>
      <geom class="mailbox_yellow" type="box" pos="0.03 -0.11 0.47" size="0.045 0.015 0.026"/>
      <!-- Name plate on the left -->
      <geom class="mailbox_white" type="box" pos="-0.06 0.1 0.315" size="0.07 0.01 0.028"/>
      <geom class="mailbox_yellow" type="cylinder" fromto="0.1 0.09 0.32 0.1 0.11 0.32" size="0.026"/>
      <!-- Rear label and newspaper tube -->
      <geom class="mailbox_yellow" type="box" pos="-0.179 -0.04 0.32" size="0.01 0.035 0.035"/>
      <geom class="mailbox_white" type="cylinder" fromto="-0.15 0.06 0.2 0.02 0.06 0.2" size="0.035"/>
    </body>
  </worldbody>
</mujoco>
